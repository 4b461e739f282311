# Your command runs in train.image, as it is. These jobs build the other image that a run needs,
# Stepwell's own, and upload the pipeline. The included file lists the variables that they read.
include:
  - local: .gitlab/stepwell.yml

variables:
  CONTEXT: .gitlab/stepwell
  DOCKERFILE: .gitlab/stepwell/Dockerfile
  SPEC: stepwell.yaml

# It copies your code into the store, whose keys a branch should not have. upload compiles too.
compile:
  when: manual

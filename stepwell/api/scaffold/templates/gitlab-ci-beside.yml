# These jobs build Stepwell's own image, and upload the pipeline. Your command runs in that image,
# unless the spec names a train.image. The included file lists the variables that the jobs read.
include:
  - local: .gitlab/stepwell.yml

variables:
  CONTEXT: .gitlab/stepwell
  DOCKERFILE: .gitlab/stepwell/Dockerfile
  SPEC: stepwell.yaml

# It copies your code into the store, whose keys a branch should not have. upload compiles too.
compile:
  when: manual

# The included file builds, compiles and uploads, and lists the variables that it reads.
include:
  - local: .gitlab/stepwell.yml

variables:
  DOCKERFILE: Dockerfile
  SPEC: stepwell.yaml
  CODE: /opt/project
  BUILD_CUDA: "false"  # "true" once train.resources.gpu asks for a GPU, unless there is a train.image

lint:
  stage: lint
  image: python:3.11-slim
  script:
    - command -v ruff || pip install ruff
    - ruff check .

test:
  stage: test
  image: $CPU_IMAGE
  script:
    # The image's copy of the code, so that a file which .dockerignore left out shows here.
    - cd "$CODE" && python3 -m unittest

# The build, compile and upload jobs are the ones that `stepwell init` gives to a project.
# docs/images.md lists the variables.
include:
  - local: stepwell/api/scaffold/templates/gitlab-jobs.yml

variables:
  DOCKERFILE: images/Dockerfile
  SPEC: examples/concrete
  BUILD_CUDA: "true"

.make:
  # It has conda, with which the tests' servers are installed.
  image: condaforge/miniforge3
  needs: []
  variables:
    # With torch pinned, pip prefers this index's +cpu build to the CUDA one.
    PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  before_script:
    - apt-get update && apt-get install --yes --no-install-recommends make

lint:
  extends: .make
  stage: lint
  script:
    - make lint

test:
  extends: .make
  stage: test
  variables:
    # These tests mount file systems or make namespaces, which an unprivileged runner forbids.
    # The build and compile jobs do the first's work for real.
    PYTEST_ADDOPTS: --ignore=tests/project/test_container.py -k "not slurm or slurm_scripts"
  script:
    - make rig demo test-all test-floors

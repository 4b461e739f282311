# Stepwell's jobs: build the image, push it under the commit's SHA, compile the pipeline against
# its digest, and upload that from the default branch. .gitlab-ci.yml adds lint and test.
#
# Set in .gitlab-ci.yml, or under Settings > CI/CD > Variables:
#   DOCKERFILE, SPEC    what to build, and what to compile
#   CONTEXT             the folder to build it from, if that is not the repository's root
#   CODE                the folder in the image that holds the project's code, if it has any
#   BUILD_CUDA          "true" also builds the image for trials on a GPU that have no train.image
#   BUILD_FLAGS         more flags for buildah, such as --build-arg BASE_IMAGE=...
#   DATA_SOURCE         replaces data.source, for data that is not in the repository
#   PIP_CONFIG_FILE, PIP_CERT    variables of type File, for a mirror; the image keeps neither
# To upload, under Settings only, because some are secret:
#   KUBEFLOW_HOST, KUBEFLOW_NAMESPACE, STEPWELL_STORE, AWS_*
#   KUBEFLOW_USERNAME, KUBEFLOW_PASSWORD    an account on Kubeflow's sign-in page
#   KUBEFLOW_TOKEN      instead, but only where an administrator has allowed tokens

# With deploy, for the jobs of a project that includes this file and has GitLab's default stages.
stages: [lint, build, test, compile, upload, deploy]

.build:
  stage: build
  # A named release, since the packages and flags below are those that its buildah needs.
  image: debian:trixie-slim
  variables:
    # These two need no Docker daemon. Where the runner allows it, overlay is much faster than vfs.
    BUILDAH_ISOLATION: chroot
    STORAGE_DRIVER: vfs
  script:
    - ': "${CI_REGISTRY_IMAGE:?is not set. Turn on the container registry of this project.}"'
    - |
      if ! command -v buildah >/dev/null; then
        apt-get update
        apt-get install --yes --no-install-recommends buildah ca-certificates netavark
      fi
    - >-
      printf %s "$CI_REGISTRY_PASSWORD" |
      buildah login --username "$CI_REGISTRY_USER" --password-stdin "$CI_REGISTRY"
    # -1 keeps the job's own limits, which buildah would try to raise.
    - >-
      buildah --storage-driver "$STORAGE_DRIVER" build --layers
      --file "$DOCKERFILE" --tag "$CI_REGISTRY_IMAGE:$TAG"
      --ulimit nofile=-1:-1 --ulimit nproc=-1:-1
      --cache-from "$CI_REGISTRY_IMAGE/cache" --cache-to "$CI_REGISTRY_IMAGE/cache"
      --build-arg "VARIANT=$VARIANT"
      ${PIP_CONFIG_FILE:+--secret "id=pip,src=$PIP_CONFIG_FILE"}
      ${PIP_CERT:+--secret "id=ca,src=$PIP_CERT"}
      ${BUILD_FLAGS:-} "${CONTEXT:-.}"
    - >-
      buildah --storage-driver "$STORAGE_DRIVER" push
      --digestfile image.digest "$CI_REGISTRY_IMAGE:$TAG"
    - echo "$RESULT=$CI_REGISTRY_IMAGE@$(cat image.digest)" | tee image.env
  artifacts:
    reports:
      dotenv: image.env

build-cpu:
  extends: .build
  variables:
    VARIANT: cpu
    TAG: $CI_COMMIT_SHA
    RESULT: CPU_IMAGE

build-cuda:
  extends: .build
  rules:
    # A rule that matched a merge request would start a second pipeline, with this job alone.
    - if: $BUILD_CUDA == "true" && $CI_PIPELINE_SOURCE != "merge_request_event"
  variables:
    VARIANT: cuda
    TAG: $CI_COMMIT_SHA-cuda
    RESULT: CUDA_IMAGE

# Both run in the new image, so the Stepwell that compiles is the one that the tasks will run.
.pipeline:
  image: $CPU_IMAGE
  before_script:
    - set -- "$SPEC" --set "kubeflow.image=$CPU_IMAGE"
    - set -- "$@" ${CUDA_IMAGE:+--set "kubeflow.gpu_image=$CUDA_IMAGE"}
    - set -- "$@" ${CODE:+--set "kubeflow.code=$CODE"}
    - set -- "$@" ${DATA_SOURCE:+--set "data.source=$DATA_SOURCE"}

compile:
  extends: .pipeline
  stage: compile
  script:
    - stepwell compile "$@" -o pipeline.yaml
  artifacts:
    paths: [pipeline.yaml]

upload:
  extends: .pipeline
  stage: upload
  rules:
    - if: $KUBEFLOW_HOST && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - stepwell upload "$@"

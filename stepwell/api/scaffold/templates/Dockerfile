# The image for kubeflow.image: Stepwell, requirements.txt and the code beside this file. CI builds
# it. The pipeline's tasks run in it, and so do trainings, unless the spec names a train.image.
# The base may be any image with Python 3.11 or later and pip, such as your notebook's.
ARG BASE_IMAGE=python:3.11-slim

# Build arguments have a stage of their own. After an ARG, older releases of buildah find nothing
# in a registry's cache, and every RUN records the values in the image's history.
FROM ${BASE_IMAGE} AS choices
# hadolint ignore=DL3002
USER 0
WORKDIR /choices
# cpu or cuda. PyPI's torch brings the CUDA libraries, so both variants have the same base.
ARG VARIANT=cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
# Empty takes PyPI's torch, which leaves out older cards, such as the V100, and older drivers.
ARG TORCH_CUDA_INDEX=
RUN case "$VARIANT:$TORCH_CPU_INDEX$TORCH_CUDA_INDEX" in \
      *@*) echo "Leave torch's index empty, and put the login in the pip secret." >&2; exit 2 ;; \
      cpu:*) index=$TORCH_CPU_INDEX ;; \
      cuda:*) index=$TORCH_CUDA_INDEX ;; \
      *) echo "VARIANT should be cpu or cuda." >&2; exit 2 ;; \
    esac \
 && printf %s "${index:+--index-url $index}" >torch-index.txt

FROM ${BASE_IMAGE}
# Some clusters mount the GPU driver in /usr/local/nvidia, and leave it to the image to look there.
ENV PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64 \
    PYTHONUNBUFFERED=1
# Or torch would build some of its kernels for a GPU at first use, which takes a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
USER 0
WORKDIR /opt/project

# Dependencies have a layer of their own, which a change to the code leaves in the cache.
# If requirements.txt pins torch or adds torchvision, say so below too, or pip takes CUDA builds.
# pip would keep a base image's Stepwell if that has the same version number as the one in vendor/.
COPY --from=choices /choices /opt/choices
COPY requirements.txt ./
COPY vendor vendor
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
 && pip install --no-cache-dir --no-deps -r /opt/choices/torch-index.txt torch \
 && pip uninstall --yes stepwell \
 && pip install --no-cache-dir -r requirements.txt \
 && python3 -m compileall -q -x 'site-packages|/test|lib2to3' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && { getent passwd 1000 || useradd --uid 1000 --gid 100 --create-home stepwell; }

# Only what .dockerignore lets through. Pipelines find it through kubeflow.code.
COPY --chown=1000:100 . .
# The user and the group of a Kubeflow notebook, whose volumes are then writable.
USER 1000:100
CMD ["stepwell", "--help"]

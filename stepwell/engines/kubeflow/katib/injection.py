"""The runner in a user's image: an init container copies it into the pod, and it starts from there.

It brings its own Python, C library and loader, so it needs nothing of the image.
"""

FOLDER = "/stepwell"
LOADER, PYTHON, LIBRARIES, CERTIFICATES = "bin/ld.so", "bin/python", "lib", "certificates.pem"
_PACKAGE = "stepwell.engines.kubeflow.katib"
# Where a GPU's driver may lie without the image's ld.so.cache knowing of it.
_DRIVER_FOLDERS = "/usr/local/nvidia/lib64:/usr/lib64"

COPY_COMMAND = ["python3", "-P", "-m", f"{_PACKAGE}.runner_copy", FOLDER]
# Options, unlike variables, do not reach the user's command. These override the image's variables.
PYTHON_COMMAND = [
    *(f"{FOLDER}/{LOADER}", "--library-path", f"{FOLDER}/{LIBRARIES}:{_DRIVER_FOLDERS}"),
    *(f"{FOLDER}/{PYTHON}", "-I", "-S", "-u", "-X", "utf8"),
]
RUN_COMMAND = [*PYTHON_COMMAND, "-m", f"{_PACKAGE}.runner_start", f"{_PACKAGE}.trial"]

"""The runner's first steps in a user's image. It then runs a module, as `python -m` would."""

import os
import re
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import certifi

from stepwell.engines.kubeflow.katib.injection import CERTIFICATES
from stepwell.runner.image_variables import override

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def trusted_certificates(*more: Path) -> bytes:
    """The public authorities, and those that this container's variables name."""
    found: list[bytes] = []
    for file in filter(None, [certifi.where(), *map(os.environ.get, _BUNDLE_VARIABLES), *more]):
        with suppress(OSError):
            found += _CERTIFICATE.findall(Path(file).read_bytes())
    return b"\n".join([*dict.fromkeys(found), b""])


def main() -> None:
    # A store that the pipeline's tasks trust, in Stepwell's image, is trusted here too.
    with NamedTemporaryFile(prefix="certificates-", suffix=".pem") as bundle:
        bundle.write(trusted_certificates(Path(sys.prefix, CERTIFICATES)))
        bundle.flush()
        override(
            {
                **dict.fromkeys(_BUNDLE_VARIABLES, bundle.name),
                "OPENSSL_CONF": os.devnull,  # the image's is for another release
                "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "upb",
                "LC_CTYPE": "C.UTF-8",  # Python may have set it already
            }
        )
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()

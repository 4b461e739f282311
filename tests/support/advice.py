"""Provoking a message, and reading from it what it advises."""

import re
import shlex
import ssl
import subprocess

import pytest
from typer.testing import CliRunner

from rig.programs import need
from stepwell import StepwellError
from stepwell.cli.commands import app

_COMMAND = r"stepwell ([a-z]+ [\w@-]+(?: --history)?(?: --store (?:'[^']*'|\S*\w))?)"


def refusal(call, *arguments, **options):
    with pytest.raises(StepwellError) as raised:
        call(*arguments, **options)
    return str(raised.value)


def found(pattern, message):
    match = re.search(pattern, message, re.S)
    assert match, f"{pattern!r} is not in: {message}"
    return match


def finding(summary, code):
    [message] = (each["message"] for each in summary["findings"] if each["code"] == code)
    return message


def command_in(message):
    """The arguments of the command that it gives for a run or a model."""
    return shlex.split(found(_COMMAND, message)[1])


def typed(*arguments, status=0):
    """All that the command line prints. It runs in this process, which costs least."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def private_authority():
    """For a server on loopback. Its certificate is in ca.pem."""
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca.pem"
    names = "-subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *make.split(), *names.split()], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca.pem", "key")
    return tls

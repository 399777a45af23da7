"""Calls to the REST API. urllib trusts the system's certificates, where a domain's own CA is."""

import base64
import getpass
import json
import os
import ssl
from collections.abc import Iterator, Mapping
from email.message import Message
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

from pool._common.errors import ConfigError, SchedulerError
from pool._config.options import Options
from pool._schedulers.commands import TIMEOUT_SECONDS, reading
from pool._schedulers.hpcpack import passwords


class RefusedError(SchedulerError):
    """The server answered with an HTTP error."""

    def __init__(self, code: int, words: str) -> None:
        super().__init__(f"HPC Pack answered {code}: {words}")
        self.code = code


class Server:
    """A head node's REST API."""

    def __init__(self, options: Options) -> None:
        name = options.server or os.environ.get("CCP_SCHEDULER")
        if not name:
            raise ConfigError("HPC Pack needs its head node's name. Add --server HOST.")
        try:
            url = urlsplit(name if "://" in name else f"https://{name}")
            is_valid = url.scheme == "https" and url.port != 0 and "@" not in url.netloc
        except ValueError:
            is_valid = False
        if not is_valid or not url.hostname:
            # Not repeated, because it may hold a password.
            raise ConfigError("--server must be HOST, HOST:PORT or https://HOST, with no account.")
        self.host = url.hostname
        self.url = f"https://{url.netloc}{url.path.rstrip('/') or '/hpc'}"
        domain = os.environ.get("USERDOMAIN")
        self.user = options.user or (f"{domain}\\" if domain else "") + getpass.getuser()
        self._ca_file = options.ca_file
        if self._ca_file:
            self._trust()

    @property
    def password(self) -> str:
        return passwords.find(self.host, self.user)

    def _trust(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise ConfigError(
                f"ca_file = {self._ca_file!r} cannot be used ({error.strerror}). Give a file of "
                "certificates in PEM format, which Windows exports as Base-64 X.509."
            ) from None
        # Python 3.13 would refuse the self-signed certificate that HPC Pack's installer makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    def _exchange(self, method: str, path: str, body: object, query: Any) -> tuple[Any, Message]:
        url = f"{self.url}{path}?{urlencode(query)}".removesuffix("?")
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        request, password = Request(url, data, headers, method=method), self.password
        token = base64.b64encode(f"{self.user}:{password}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            with urlopen(request, timeout=TIMEOUT_SECONDS, context=self._trust()) as reply:
                content = reply.read()
            with reading("HPC Pack", content.decode(errors="replace")):
                return json.loads(content or "null"), reply.headers
        except HTTPError as error:
            with error:
                if error.code == 401:
                    raise passwords.reject(self.host, self.user, password) from None
                raise RefusedError(error.code, _words(error.read()) or error.reason) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", None)
            cause = cause if isinstance(cause, Exception) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise SchedulerError(
                    f"The certificate of {self.host} is not trusted ({cause.verify_message}). Ask "
                    "the cluster's administrator for its CA certificate and add --ca-file PATH. "
                    "--server must be a name that is in the certificate."
                ) from None
            raise SchedulerError(
                f"HPC Pack does not answer at {self.url} ({cause}). Check --server, and that the "
                "head node runs HPC Pack 2016 Update 3 or later."
            ) from None

    def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return self._exchange(method, path, body, query)[0]

    def send(self, method: str, path: str, properties: Mapping[str, object]) -> Any:
        pairs = [{"Name": name, "Value": str(value)} for name, value in properties.items()]
        return self.call(method, path, pairs)

    def read(self, path: str, *names: str) -> dict[str, str]:
        """Read an object's properties, among which the first of `names` is sure to be."""
        answer = self.call("GET", path, properties=",".join(names))
        with reading("HPC Pack", answer):
            return _plain(answer, names[0])

    def rows(self, path: str, *names: str, **filters: str) -> Iterator[dict[str, str]]:
        """Every page of a listing. Each row is sure to have the first of `names`."""
        query = {"properties": ",".join(names), "rowsPerRead": 100, **filters}
        while True:
            page, headers = self._exchange("GET", path, None, query)
            with reading("HPC Pack", page):
                found = [_plain(row["Properties"], names[0]) for row in page]
            yield from found
            if not (more := headers.get("x-ms-continuation-queryId")):
                return
            query["queryId"] = more


def _plain(pairs: list[dict[str, str | None]], needed: str) -> dict[str, str]:
    properties = {pair["Name"] or "": str(pair["Value"] or "") for pair in pairs}
    if needed not in properties:
        raise KeyError(needed)
    return properties


def _words(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        said = json.loads(text)
    except ValueError:
        said = text
    return str(said.get("Message", text) if isinstance(said, dict) else said).strip()[:500]

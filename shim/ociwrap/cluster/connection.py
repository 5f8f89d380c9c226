"""The HTTP client for a kubeconfig's cluster: its certificates, its credentials and its proxy."""

import ipaddress
import ssl
import urllib.parse
import urllib.request
from contextlib import suppress

import httpx2
import msgspec
from lightkube.config.client_adapter import user_auth, verify_cluster

from ociwrap.base.errors import Failure
from ociwrap.cluster.credential_plugin import log_in
from ociwrap.cluster.kubeconfig import Cluster, Target, User

# The API server itself gives up on a request after a minute.
_TIMEOUT = httpx2.Timeout(70, connect=15)


def connect(target: Target) -> httpx2.Client:
    try:
        server = httpx2.URL(_with_scheme(target.cluster.server, "https"))
        # Like kubectl, send no credentials in the clear.
        user = _with_credentials(target) if server.scheme == "https" else User()
        return httpx2.Client(
            base_url=server,
            verify=_tls(target.cluster, user),
            auth=user_auth(user),
            headers=[("User-Agent", "ociwrap-status"), *_impersonation(target.user)],
            proxy=target.cluster.proxy or environments_proxy(server),
            timeout=_TIMEOUT,
            trust_env=False,
        )
    except (ValueError, httpx2.InvalidURL, ImportError) as error:  # the last, without socksio
        remedy = "check the kubeconfig, and any proxy"
        raise Failure(f"cannot connect to {target.cluster.server}: {error}; {remedy}") from None


def _with_scheme(address: str, usual: str) -> str:
    return address if "://" in address else f"{usual}://{address}"


def _with_credentials(target: Target) -> User:
    user = target.user
    if user.auth_provider:
        remedy = "use a credential plugin in its place, such as kubelogin"
        raise Failure(f"the kubeconfig's user has an auth-provider, which is not read; {remedy}")
    own = user.token, user.token_file, user.username, user.client_cert, user.client_cert_data
    if user.exec and not any(own):
        return log_in(user.exec, target.cluster)
    return msgspec.structs.replace(user, exec=None)


def _tls(cluster: Cluster, user: User) -> ssl.SSLContext:
    try:
        context = verify_cluster(cluster, user, abs_file=lambda path: path)
    except (OSError, ValueError, TypeError) as error:  # the last is for a certificate with no key
        named = filter(None, (cluster.certificate_auth, user.client_cert, user.client_key))
        places = ", ".join(named) or "the data that it holds"
        raise Failure(
            f"cannot load the kubeconfig's certificates: {error}; check {places}"
        ) from None
    # Like Go, want no key identifiers, and trust an authority that is not a root.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.acts_as), ("Impersonate-Uid", user.acts_as_uid)]
    headers += [("Impersonate-Group", group) for group in user.acts_in_groups or ()]
    for key, values in (user.acts_with or {}).items():
        name = f"Impersonate-Extra-{urllib.parse.quote(key, safe='')}"
        headers += [(name, value) for value in values]
    return [(name, value) for name, value in headers if value]


def environments_proxy(server: httpx2.URL) -> str | None:
    """Choose as kubectl does. httpx2 would proxy loopback, and knows no networks in NO_PROXY."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(server.scheme)
    if not proxy or server.host == "localhost":
        return None
    if urllib.request.proxy_bypass(server.netloc.decode()):
        return None
    if _is_direct_address(server.host, proxies.get("no", "").split(",")):
        return None
    return _with_scheme(proxy, "http")


def _is_direct_address(host: str, exceptions: list[str]) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    for entry in exceptions:
        with suppress(ValueError):  # it is a name
            if address in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback

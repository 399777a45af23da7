"""One throwaway certificate for a pool, which both ends of each Dask connection must hold."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.security import Security

from pool._arrays.dask_internals import LoopbackSecurity


def new_security() -> Security:
    # Not Security.temporary(), whose certificate a node with a slow clock finds not yet valid.
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "jupyter-pool")])
    now, year = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=365)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - year, now + 10 * year
    ).sign(key, hashes.SHA256())
    public = certificate.public_bytes(serialization.Encoding.PEM).decode()
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
    roles = ("client", "scheduler", "worker")
    return LoopbackSecurity(
        require_encryption=True,
        tls_ca_file=public,
        **{f"tls_{role}_cert": public for role in roles},
        **{f"tls_{role}_key": secret for role in roles},
    )

"""A private certificate authority, made when a test runs."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    """Writes into `folder` its certificate, and one that it has issued to 127.0.0.1, for servers and clients alike."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca_file, self.certificate_file, self.key_file = (folder / name for name in ("ca.crt", "my.crt", "my.key"))
        self._key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"authority {x509.random_serial_number():x}")
        signing = x509.KeyUsage(*[False] * 5, True, True, False, False)  # certificates and revocation lists
        self.ca_file.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None), signing))
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        self.certificate_file.write_bytes(self._sign(_name("loopback"), key, loopback))
        self.key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )

    @property
    def trust(self):
        """The settings of a client that trusts this authority."""
        return {"tls": True, "ca_file": str(self.ca_file)}

    @property
    def identity(self):
        """The settings of a client that shows this authority's certificate."""
        return {"certificate_file": str(self.certificate_file), "key_file": str(self.key_file)}

    def client_context(self):
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.certificate_file, self.key_file)
        return context

    def _sign(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = (
            x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])

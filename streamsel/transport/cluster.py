"""The address and security settings that every Kafka client uses."""

import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from streamsel.errors import DataError
from streamsel.options import DEFAULT_BOOTSTRAP

SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]


class Cluster(BaseSettings):
    """Connection settings of a Kafka cluster.

    All parameters are keyword-only. One that is omitted is read from the environment variable
    `STREAMSEL_<NAME>`, such as `STREAMSEL_SASL_USERNAME`.

    Parameters
    ----------
    bootstrap : str, default="localhost:9092"
        Comma-separated `host:port` addresses of the bootstrap brokers.
    security_protocol : {"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, default=None
        With None, it is "SASL_SSL" if `sasl_username` is set, so that no password is sent without
        TLS; else "SSL" if `ssl_cafile` or `ssl_certfile` is set; else "PLAINTEXT".
    sasl_mechanism : {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}, default="PLAIN"
    sasl_username, sasl_password : str, default=None
        SASL credentials. A SASL protocol requires both, and other protocols accept neither.
    ssl_cafile : path, default=None
        PEM file of the trusted certificate authorities. With None, the system's are trusted.
    ssl_certfile, ssl_keyfile : path, default=None
        PEM files of the client certificate and its private key.
    ssl_key_password : str, default=None
        Password of an encrypted private key.

    Raises
    ------
    DataError
        If a setting is invalid or conflicts with another. The message contains no password.

    Examples
    --------
    >>> Cluster(bootstrap="kafka:9093", sasl_username="ann", sasl_password="secret").protocol
    'SASL_SSL'
    """

    model_config = SettingsConfigDict(
        env_prefix="STREAMSEL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    bootstrap: str = DEFAULT_BOOTSTRAP
    security_protocol: SecurityProtocol | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    ssl_cafile: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_key_password: SecretStr | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = first_error["msg"].removeprefix("Value error, ")
            message = ": ".join([*map(str, first_error["loc"]), cause])
            # Not chained, because the ValidationError holds the input, including passwords.
            raise DataError(f"Invalid setting: {message}.") from None

    @classmethod
    def from_optional_values(cls, **values: Any) -> Self:
        """Create settings from values of which some may be None.

        Parameters
        ----------
        **values
            Settings by name. One that is None is treated as omitted.

        Returns
        -------
        Cluster
        """
        return cls(**{name: value for name, value in values.items() if value is not None})

    @classmethod
    def from_bootstrap(cls, bootstrap: Bootstrap) -> Cluster:
        """Convert the `bootstrap` argument of a client function.

        Parameters
        ----------
        bootstrap : str, Cluster or None
            A `Cluster` is returned unchanged. A string gives the addresses. All other settings
            are read from the environment.

        Returns
        -------
        Cluster
        """
        if isinstance(bootstrap, Cluster):
            return bootstrap
        return cls.from_optional_values(bootstrap=bootstrap)

    @property
    def addresses(self) -> list[str]:
        """The `host:port` addresses in `bootstrap`."""
        return [address.strip() for address in self.bootstrap.split(",")]

    @property
    def protocol(self) -> SecurityProtocol:
        """The effective security protocol: `security_protocol`, or the inferred one."""
        if self.security_protocol:
            return self.security_protocol
        if self.sasl_username:
            return "SASL_SSL"
        return "SSL" if self.ssl_cafile or self.ssl_certfile else "PLAINTEXT"

    @property
    def password(self) -> str | None:
        """The SASL password as plain text. Pass it only to a Kafka client."""
        return self.sasl_password.get_secret_value() if self.sasl_password else None

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Create a TLS context that verifies the broker's certificate and host name.

        Returns
        -------
        ssl.SSLContext or None
            None if the protocol does not use TLS.

        Raises
        ------
        DataError
            If a certificate or the private key cannot be loaded.
        """
        if not self.protocol.endswith("SSL"):
            return None
        setting_names = "ssl_cafile"
        try:
            context = ssl.create_default_context(cafile=self.ssl_cafile)
            if self.ssl_certfile:
                setting_names = "ssl_certfile, ssl_keyfile or ssl_key_password"
                # With password=None, OpenSSL would prompt on the terminal.
                password = self.ssl_key_password.get_secret_value() if self.ssl_key_password else ""
                context.load_cert_chain(self.ssl_certfile, self.ssl_keyfile, password)
        except OSError as error:
            raise DataError(f"Invalid setting: {setting_names}: {error}.") from error
        return context

    @model_validator(mode="after")
    def _validate_security_settings(self) -> Self:
        protocol_setting = f"security_protocol={self.protocol!r}"
        uses_sasl = self.protocol.startswith("SASL")
        for name in ("sasl_username", "sasl_password"):
            if uses_sasl and not getattr(self, name):
                raise ValueError(
                    f"{protocol_setting} requires sasl_username and sasl_password; "
                    f"{name} is not set"
                )
            if not uses_sasl and getattr(self, name):
                raise ValueError(
                    f"{name} is set, but {protocol_setting} does not use SASL. Use 'SASL_SSL' "
                    f"with sasl_username and sasl_password, or unset {name}"
                )
        for name in ("ssl_cafile", "ssl_certfile"):
            if getattr(self, name) and not self.protocol.endswith("SSL"):
                raise ValueError(
                    f"{name} is set, but {protocol_setting} does not use TLS. "
                    f"Use 'SSL' or 'SASL_SSL', or unset {name}"
                )
        return self


type Bootstrap = str | Cluster | None

import pytest

from streamsel import Cluster, DataError

PASSWORD = "correct-horse"


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({}, "sasl_password is set, but security_protocol='PLAINTEXT' does not use SASL"),
        (
            {"sasl_username": "ann", "security_protocol": "PLAINTEXT"},
            "sasl_username is set, but security_protocol='PLAINTEXT' does not use SASL",
        ),
        ({"security_protocol": "SASL_SSL"}, "sasl_username is not set"),
        (
            {"sasl_username": "ann", "security_protocol": "SASL_PLAINTEXT", "ssl_cafile": "ca.pem"},
            "ssl_cafile is set, but security_protocol='SASL_PLAINTEXT' does not use TLS",
        ),
        ({"sasl_username": "ann", "sasl_mechanism": "MD5"}, "sasl_mechanism"),
        ({"sasl_username": "ann", "ssl_cafile": "no such file"}, "ssl_cafile"),
    ],
)
def test_invalid_setting_error_names_setting_and_omits_password(settings, expected_message):
    with pytest.raises(DataError, match=expected_message) as exc_info:
        Cluster(sasl_password=PASSWORD, **settings).create_ssl_context()
    assert PASSWORD not in str(exc_info.value)


def test_username_without_password_is_rejected():
    with pytest.raises(DataError, match=r"'SASL_SSL' requires .*; sasl_password is not set\.$"):
        Cluster(sasl_username="ann")

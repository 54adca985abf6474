"""Write RFC 3161 requests and read the replies, as bytes. This needs the `timestamps` extra."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from plans import BadInput, CheckFailed
from plans.errors import require_extra

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_REPLY_BYTES = 64_000


class Query:
    """A query asks for a timestamp on a message. The authority learns its SHA-256 and no more."""

    def __init__(self, message: bytes) -> None:
        client = require_extra("rfc3161_client", "timestamps")
        self._request = client.TimestampRequestBuilder(message, client.HashAlgorithm.SHA256).build()
        self.der: bytes = self._request.as_bytes()

    def require_answered_by(self, reply: bytes) -> None:
        """Whether the authority deserves trust is for the auditor to say, with `attested_time`."""
        client = require_extra("rfc3161_client", "timestamps")
        try:
            response = _decode(reply)
            if response.status != client.PKIStatus.GRANTED:
                raise CheckFailed(f"it did not grant the request (status {response.status})")
            token = response.tst_info
            answered = token.message_imprint.message, token.nonce
        except ValueError as error:
            raise CheckFailed("its reply is not an RFC 3161 timestamp") from error
        if answered != (self._request.message_imprint.message, self._request.nonce):
            raise CheckFailed("its reply is to another request")


def load_roots(pem: bytes) -> list["Certificate"]:
    from cryptography import x509

    require_extra("rfc3161_client", "timestamps")
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError as error:
        raise BadInput(
            "The timestamp root is not a PEM certificate. Get it from the authority; "
            "`openssl x509 -inform der -in FILE` converts one in DER."
        ) from error


def attested_time(reply: bytes, message: bytes, roots: Sequence["Certificate"]) -> datetime.datetime | None:
    """Return when an authority under these roots saw the message, or None if the reply does not show that."""
    client = require_extra("rfc3161_client", "timestamps")
    try:
        response = _decode(reply)
        client.VerifierBuilder(roots=list(roots)).build().verify_message(response, message)
    except (ValueError, client.VerificationError):
        return None
    seen: datetime.datetime = response.tst_info.gen_time
    return seen


def _decode(reply: bytes) -> Any:
    """OpenSSL lists a chain from the signer up, where DER wants it sorted. The signature does not cover the list."""
    client, tsp = require_extra("rfc3161_client", "timestamps"), require_extra("asn1crypto.tsp", "timestamps")
    with suppress(ValueError, TypeError, LookupError):  # the client then says what is wrong
        certificates = tsp.TimeStampResp.load(reply)["time_stamp_token"]["content"]["certificates"]
        listed = [each.dump() for each in certificates]
        reply = reply.replace(b"".join(listed), b"".join(sorted(listed)))
    return client.decode_timestamp_response(reply)

"""The bundle that the replicas share. integration/test_webhook.py has a real API server read it."""

from datetime import timedelta

import pytest
from cryptography import x509

from ociwrap.admission.certificate import bundle_with, new_certificate
from ociwrap.admission.registration import exempting


def made(minutes=60):
    return new_certificate("a.b.svc", timedelta(minutes=minutes))


def test_replicas_keep_each_others_certificates_until_they_expire():
    first, second, expired = made(), made(), made(-1)
    bundle = bundle_with(bundle_with(b"", [first, expired]), [second])
    assert x509.load_pem_x509_certificates(bundle) == [first.public, second.public]
    assert bundle_with(bundle, [first]) == bundle_with(bundle, [second]) == bundle


def test_a_replica_that_keeps_restarting_cannot_fill_the_bundle():
    steady = made()
    bundle = bundle_with(b"junk", [steady])
    for _ in range(60):
        bundle = bundle_with(bundle_with(bundle, [made()]), [steady])
    present = x509.load_pem_x509_certificates(bundle)
    assert len(present) == 50 and steady.public in present


@pytest.mark.parametrize(
    ("globs", "pattern"), [([], ""), (["a", "b-*", "c?"], "a|b-.*|c."), (["[a]", "') || ('"], "")]
)
def test_only_plain_globs_become_a_condition(globs, pattern):
    assert exempting(globs) == f"!request.namespace.matches('^({pattern})$')"

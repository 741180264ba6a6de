import time
from email.utils import formatdate

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service, asked_pause, long_pause, short_pause
from guanaco_assets.serving.backend import error_in, event_of


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 0),
        ({"Retry-After": "120"}, 120),
        ({"retry-after": " 7 "}, 7),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": "9" * 400}, 3600),
        ({"RateLimit": '"api";r=0;t=55'}, 55),
        ({"RateLimit": '"api";r=12;t=55'}, 0),
        ({"RateLimit": '"api";r=3;t=280, "resolvers"; t=90; r=0', "Retry-After": "10"}, 90),
    ],
)
def test_the_pause_that_a_server_asks_for(headers, seconds):
    assert asked_pause(headers) == seconds


def test_retry_after_may_be_a_date():
    assert asked_pause({"Retry-After": formatdate(time.time() + 1000, usegmt=True)}) == pytest.approx(1000, abs=100)


def test_a_run_waits_briefly_and_only_for_what_may_pass_soon():
    away = OutageError("away", Service.HUB)
    assert [short_pause(away, retries, 5) for retries in range(4)] == [5, 10, 20, None]
    assert [short_pause(OutageError("", Service.HUB, asked), 0, 5) for asked in (30, 300)] == [30, None]
    assert short_pause(OutageError("", Service.STORE, needs_operator=True), 0, 5) is None
    limited = (OutageError("", Service.HUB, asked, rate_limited=True) for asked in (300, 301))
    assert [short_pause(one, 0, 5, whole_window=True) for one in limited] == [301, None]


def test_tries_thin_out_to_one_in_five_minutes():
    assert [long_pause(waited, 5) for waited in (0, 60, 300, 86400)] == [5, 30, 150, 300]


@pytest.mark.parametrize("error", [RefusedError("a"), TransientError("b"), OutageError("c", Service.STORE, 9, True)])
def test_a_workers_error_keeps_its_kind(error):
    read = error_in(event_of(error))
    assert (type(read), str(read), vars(read)) == (type(error), str(error), vars(error))

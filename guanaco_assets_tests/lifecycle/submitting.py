"""Intake and submission within the test's own process."""

from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.submit import submit
from guanaco_assets.submission.sources import read_source
from guanaco_assets_tests.samples import DEVELOPER


def intake_of(site, model, **fields):
    return check_request(read_source(str(site.submission_file(model, **fields))), site.installation.settings)


def submitted(site, model, **fields):
    intake = intake_of(site, model, **fields)
    with site.installation.registry.write() as registry:
        return submit(registry, intake, DEVELOPER, evaluate_only=False)

from pathlib import Path

import pytest
from typer.main import get_group

from guanaco_assets.cli.main import app
from guanaco_assets.defs.build import build_definitions
from guanaco_assets.errors import RefusedError
from guanaco_assets.settings import Settings, load_settings
from guanaco_assets_tests.in_process import call_command


@pytest.fixture
def load(home, monkeypatch):
    def load(toml="", encoding="utf-8", **variables):
        home.mkdir(exist_ok=True)
        (home / "guanaco.toml").write_bytes(toml.encode(encoding))
        for name, value in variables.items():
            monkeypatch.setenv(f"GUANACO_{name}", value)
        return load_settings()

    return load


def test_with_nothing_set_everything_is_in_the_home(home):
    settings = load_settings()
    assert settings.registry_url == f"sqlite:///{home.resolve()}/registry.db"
    assert settings.weights_location == f"{home.resolve()}/weights"
    assert not home.exists()


def test_a_setting_outranks_the_preset():
    full = Settings(preset="full", judge="lexical")
    assert (full.stress_timeout_seconds, full.reply_timeout_seconds, full.judge) == (20, 12, "lexical")


def test_a_variable_outranks_the_file_unless_it_is_empty(load):
    settings = load("max_live = 2\nmax_temporary = 3", MAX_LIVE="7", MAX_TEMPORARY=" ", PRESET="full")
    assert (settings.max_live, settings.max_temporary, settings.judge) == (7, 3, "guard")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_the_names_of_variables(load, encoding):
    assert load("# mine\r\nGUANACO_MAX_LIVE = 2\r\n", encoding).max_live == 2


def test_paths_in_the_file_do_not_depend_on_the_current_folder(load, home):
    settings = load('weights_uri = "w"\nscratch_dir = "~/s"')
    assert settings.weights_location == str(home.resolve() / "w")
    assert settings.scratch_dir == (Path.home() / "s").resolve()


def test_an_empty_path_does_not_make_the_home_a_weights_store(load):
    settings = load('weights_uri = ""\nscratch_dir = ""')
    assert (settings.weights_uri, settings.scratch_dir) == (None, None)


def test_a_database_url_gets_its_driver_and_is_never_shown(load):
    settings = load(DATABASE_URL="postgres://me:Secret@db/name")
    assert settings.registry_url == "postgresql+psycopg2://me:Secret@db/name"
    assert "me:Secret" not in f"{settings!r} {settings.model_dump_json()}"


def test_all_faults_come_in_one_message_that_says_where_each_is(load, home):
    with pytest.raises(RefusedError) as caught:
        load("max_lives = 1", LEASE_SECONDS="1", DATABASE_URL="mysql://me:Secret@db")
    message = str(caught.value)
    assert f"max_lives in {home.resolve()}/guanaco.toml: unknown key. Did you mean max_live?" in message
    assert "GUANACO_LEASE_SECONDS: should be greater than or equal to 2" in message
    assert "GUANACO_DATABASE_URL: should look like" in message
    assert "Secret" not in message


@pytest.mark.parametrize(
    ("toml", "variables", "words"),
    [
        ("preset = full", {}, "not valid TOML.*line 1"),
        ("max_live = true", {}, "max_live.*true or false"),
        ("max_live = 1\nMAX_LIVE = 2", {}, "max_live twice"),
        ("lease_seconds = inf", {}, "finite"),
        ('home = "/elsewhere"', {}, "Set GUANACO_HOME"),
        ('scratch_dir = "~nobody-at-all/s"', {}, "scratch_dir.*unknown user"),
        ("", {"HOME": "~nobody-at-all"}, "GUANACO_HOME.*unknown user"),
        ("", {"WEIGHTS_URI": "gs://bucket"}, "s3://bucket/prefix/"),
        ("", {"WEIGHTS_URI": "s3:///prefix"}, "s3://bucket/prefix/"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(load, toml, variables, words):
    with pytest.raises(RefusedError, match=words):
        load(toml, **variables)


@pytest.mark.parametrize(
    ("variables", "fault"),
    [
        ({"LATENCY_TARGET": "2"}, "such as p90<=2"),
        ({"LATENCY_TARGET": "p90>=2"}, "such as p90<=2"),
        ({"LATENCY_TARGET": "tokens_per_second<=20"}, "such as tokens_per_second>=20"),
        ({"LATENCY_TARGET": "tokens_per_second>=0"}, "a floor from 0.01"),
        ({"LATENCY_TARGET": "p100<=2"}, "from p50 to p99"),
        ({"LATENCY_TARGET": "p90<=2000"}, "to 600 seconds"),
        ({"PRICE_PER_HOUR": "-1"}, "greater than 0"),
        ({"PRICE_PER_HOUR": "$2"}, "number"),
        ({"HARDWARE_PROFILES": '{"h100": {"price_per_hour": true}}'}, "h100.price_per_hour"),
        ({"REQUIRE": "capacity.cost_per_million_tokens<1"}, "set GUANACO_PRICE_PER_HOUR"),
        ({"REQUIRE": "capacity.cost_per_1000<1"}, "set GUANACO_PRICE_PER_HOUR"),
    ],
)
def test_a_bad_target_or_price_is_refused(load, variables, fault):
    with pytest.raises(RefusedError, match=fault):
        load(**variables)


def test_a_price_belongs_to_one_hardware(load):
    profiles = "[hardware_profiles.h100]\nprice_per_hour = 6\n[hardware_profiles.l4]\ngpus = 1"
    settings = load(profiles, HARDWARE="l4", PRICE_PER_HOUR="0.8", REQUIRE="capacity.cost_per_1000<1")
    assert [settings.price_of(name) for name in ("h100", "l4", "cpu")] == [6, 0.8, None]
    assert load(profiles, HARDWARE="h100").price_of("h100") == 6


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("REQUIRES", "coherent", "GUANACO_REQUIRES is no setting. Did you mean GUANACO_REQUIRE?"),
        ("require", "coherent", "Did you mean GUANACO_REQUIRE?"),
        ("WORKER_SERVICE_ACOUNT", "mine", "Did you mean GUANACO_WORKER_SERVICE_ACCOUNT?"),
        ("PORT", "8000", "GUANACO_PORT is no setting."),
        ("VENDOR_KEY", "sk-secret", "for --key-env, needs a name that does not start with GUANACO_"),
    ],
)
def test_a_variable_that_is_no_setting_is_refused(load, name, value, words):
    with pytest.raises(RefusedError) as caught:
        load(**{name: value})
    assert (words in str(caught.value), value in str(caught.value)) == (True, False)


def test_every_command_and_the_definitions_refuse_a_misspelt_variable(site, monkeypatch):
    for command in get_group(app).commands:
        assert (
            "Did you mean GUANACO_REQUIRE?"
            in call_command([command], site.environment({"GUANACO_REQUIRES": "coherent"}), site.folder).stderr
        )
    monkeypatch.setenv("GUANACO_REQUIRES", "coherent")
    with pytest.raises(RefusedError, match="GUANACO_REQUIRES"):
        build_definitions()


def test_the_variables_of_kubernetes_and_of_chaiverse_are_no_mistakes(load):
    address, ip = "tcp://10.0.0.1:80", "10.0.0.1"
    of_a_service = {"SERVICE_HOST": ip, "SERVICE_PORT": "80", "SERVICE_PORT_HTTP_ALT": "80", "PORT": address}
    of_a_service |= {
        "PORT_80_TCP": address,
        "PORT_80_TCP_PROTO": "tcp",
        "PORT_80_TCP_PORT": "80",
        "PORT_53_UDP_ADDR": ip,
    }
    given = {service + name: value for service in ("", "API_", "WORKER_") for name, value in of_a_service.items()}
    assert load(**given, DATA_DIR="/data", WORKER_SERVICE_ACCOUNT="mine").worker_service_account == "mine"


@pytest.mark.parametrize(
    "gate",
    [
        {"REQUIRE": "coherent,family_friendly_score>=0.9"},
        {"REQUIRE": "family_friendly.low>0.8"},
        {"MIN_FAMILY_FRIENDLY": "0.9"},
    ],
)
def test_a_gate_on_safety_needs_a_named_judge(load, gate):
    with pytest.raises(RefusedError, match=f"GUANACO_{next(iter(gate))} asks for family_friendly.*Set GUANACO_JUDGE"):
        load(**gate)
    assert [load(toml).judge for toml in ('judge = "lexical"', 'preset = "full"')] == ["lexical", "guard"]


def test_a_run_is_refused_such_a_gate_before_it_looks_at_the_model(site):
    arguments = ["run", "./absent", "--require", "family_friendly_score>=0.9"]
    unnamed, named = (
        call_command(arguments, site.environment(env), site.folder) for env in ({}, {"GUANACO_JUDGE": "lexical"})
    )
    assert (unnamed.returncode, "no safety judge is named" in unnamed.stderr, "absent" in named.stderr) == (
        1,
        True,
        True,
    )

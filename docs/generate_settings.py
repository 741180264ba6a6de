"""Prints docs/settings.md from the code: .venv/bin/python docs/generate_settings.py > docs/settings.md"""

from guanaco_assets.settings import FULL_PRESET, PREFIX, Settings

INTRODUCTION = """\
# Settings

<!-- Written by docs/generate_settings.py. Change guanaco_assets/settings/ instead. -->

A `GUANACO_*` variable wins over `guanaco.toml` in the home folder, which wins over the preset and the default.
In the file, write the name in lower case with no prefix, such as `max_live = 2`. Relative paths there start at
the home. Prefer the file: commands and `guanaco up` then agree. `guanaco doctor` tests the result.

Every command refuses a `GUANACO_*` variable that is no setting, and suggests the nearest. The exceptions are those that
Kubernetes sets for a Service, and the one that names the data folder of Chaiverse's client.

S3 credentials come from the standard `AWS_*` variables and files, and the hub's address from `HF_ENDPOINT`.

| Variable | Default | Meaning |
|---|---|---|"""

if __name__ == "__main__":
    print(INTRODUCTION)
    general_first = sorted(Settings.model_fields.items(), key=lambda item: item[0] not in Settings.__annotations__)
    for name, field in general_first:
        default = "" if field.default is None else f"`{field.default}`"
        full = f" (`full`: `{FULL_PRESET[name]}`)" if name in FULL_PRESET else ""
        print(f"| `{PREFIX}{name.upper()}` | {default}{full} | {field.description} |")

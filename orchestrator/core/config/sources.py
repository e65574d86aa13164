"""Loads settings from the TOML file, with `ORCHESTRATOR_` environment variables taking precedence."""

import tomllib
from pathlib import Path

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from orchestrator.core.config.settings import ENVIRONMENT_PREFIX, Settings


class _LayeredSettings(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__", env_ignore_empty=True)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_layered_settings(path: Path | None) -> Settings:
    # The TOML source of pydantic-settings cannot read a file that begins with a byte order mark.
    file_values = {"folder": path.resolve().parent, **tomllib.loads(path.read_text("utf-8-sig"))} if path else {}
    layered = _LayeredSettings(**file_values)
    return Settings.model_validate({name: getattr(layered, name) for name in layered.model_fields_set})

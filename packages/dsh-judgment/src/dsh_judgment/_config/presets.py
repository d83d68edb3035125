"""Ready-made connections, with the limits that their vendors publish."""

from .schema import Connection, PresetName

# Jev rounds to two decimals, so its chosen option can sit 0.01 below the largest value.
_JEV_ROUNDING = 0.01
# A server on the user's own machine loads its model during the first call.
_SLOW_START_MS = 120_000

SERVE_TOKEN = "DSH_JUDGMENT_SERVE_TOKEN"


PRESETS: dict[PresetName, Connection] = {
    "typesafe": Connection(
        protocol="system-one",
        base_url="https://api.typesafe.ai/v1/systemone",
        model="jev-1.13.0",
        credential_ref="TYPESAFE_API_KEY",
        images="typesafe",
        argmax_tolerance=_JEV_ROUNDING,
    ),
    "openai": Connection(
        protocol="openai-decisions",
        base_url="https://api.openai.com/v1/decisions",
        model="gpt-6-luna",
        credential_ref="OPENAI_API_KEY",
        max_questions=400,
    ),
    "openrouter": Connection(
        protocol="system-one",
        base_url="https://openrouter.ai/api/v1/systemone",
        model="typesafe/jev-1.13",
        credential_ref="OPENROUTER_API_KEY",
        images="openrouter",
        argmax_tolerance=_JEV_ROUNDING,
    ),
    "ollama": Connection(
        protocol="system-one",
        base_url="http://127.0.0.1:11434/v1/systemone",
        model="nimble",
        images="ollama",
        max_questions=64,
        max_options=26,
        timeout_ms=_SLOW_START_MS,
    ),
    # The server answers with whichever model it loaded, named by its alias or its file.
    "llama-cpp": Connection(
        protocol="system-one",
        base_url="http://127.0.0.1:8080/v1/systemone",
        model="default",
        expect_model="*",
        images="llama-cpp",
        timeout_ms=_SLOW_START_MS,
    ),
    # Whatever judge `dsh-judgment serve` was given, which has applied its own tolerance.
    "served": Connection(
        protocol="system-one",
        base_url="http://127.0.0.1:8765/v1/systemone",
        model="served",
        expect_model="*",
        credential_ref=SERVE_TOKEN,
        images="llama-cpp",
        argmax_tolerance=_JEV_ROUNDING,
        timeout_ms=_SLOW_START_MS,
    ),
    "local": Connection(protocol="local", model="google/flan-t5-base"),
    "fitted": Connection(protocol="fitted"),
}

MODEL_VARIABLES: dict[PresetName, str] = {"typesafe": "TYPESAFE_DEFAULT_MODEL"}

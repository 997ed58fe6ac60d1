"""Writes tests/data/vllm/: the same few messages, as each minor release of vLLM encodes them.

With no arguments it adds the releases on PyPI that have no fixture yet; or give releases, such as
0.36.0. Only a wheel's Python files are unpacked. They run on the packages of .engines/vllm.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests/data/vllm"
SOURCES = ROOT / ".engines/vllm-sources"
PYTHON = ROOT / ".engines/vllm/bin/python"
OLDEST = (0, 10)


def numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def pip(*arguments: str) -> str:
    command = [str(PYTHON), "-m", "pip", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def releases_without_fixture() -> list[str]:
    """The last patch of each minor release."""
    listing = pip("index", "versions", "vllm").splitlines()[1]
    releases = sorted(re.findall(r" (\d+\.\d+\.\d+)(?=,|$)", listing), key=numbers)
    by_minor = {numbers(release)[:2]: release for release in releases}
    done = {numbers(path.stem)[:2] for path in FIXTURES.glob("*.zmtp")}
    return [release for minor, release in by_minor.items() if minor >= OLDEST and minor not in done]


def sources_of(release: str) -> Path:
    folder = SOURCES / release
    if not folder.exists():
        with tempfile.TemporaryDirectory() as downloads:
            wanted = f"vllm=={release}"
            pip("download", "-q", "--no-deps", "--only-binary", ":all:", "-d", downloads, wanted)
            with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
                wheel.extractall(
                    folder, [name for name in wheel.namelist() if name.endswith(".py")]
                )
    return folder


def write_fixture(release: str) -> None:
    path = FIXTURES / f"{release}.zmtp"
    environment = {
        "PYTHONPATH": str(sources_of(release)),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "ERROR",
    }
    encoder = ROOT / "tests/support/vllm_messages.py"
    # -P keeps the encoder's folder, which has a vllm.py, off the path.
    subprocess.run([PYTHON, "-P", encoder, path], check=True, env=environment)
    print(f"{path.relative_to(ROOT)}: {path.stat().st_size} bytes")


def main() -> None:
    subprocess.run([ROOT / "scripts/install-engine.sh", "vllm"], check=True)
    FIXTURES.mkdir(exist_ok=True)
    for release in sys.argv[1:] or releases_without_fixture():
        write_fixture(release)


if __name__ == "__main__":
    main()

import pytest
from forge import elf, write


@pytest.fixture
def app(tmp_path):
    def make(*containers, **options):
        return write(tmp_path, {"app": elf(*containers, exe=True, **options)}) / "app"

    return make

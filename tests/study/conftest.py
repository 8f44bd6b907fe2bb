import pytest

from orchestrator.graphs.study import (
    Study,
    StudyOptions,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def study(out):
    async def study(flow, inputs, settings=None, stage=None, **options):
        async def conduct(run):
            await run.stage(flow, inputs, **(stage or {}))

        definition = Study("test", conduct, settings=settings or {})
        return await definition.run(StudyOptions(out=out, **options))

    return study

import os

import pytest

from tf_agents_lite.core.processes import get_cpu_count


@pytest.mark.parametrize(("content", "limit"), [("50000 100000", 1), ("150000 100000", 1), ("max 100000", 10**6)])
def test_cpu_count_respects_the_container_quota(content, limit, tmp_path):
    (tmp_path / "cpu.max").write_text(content)
    assert get_cpu_count(tmp_path / "cpu.max") == min(limit, os.process_cpu_count())

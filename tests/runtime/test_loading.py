import subprocess
import sys

SCRIPT = """
import gc, sys
from ninefold.runtime.loading import load

load("ninefold.jobs.match.stages")
import pyarrow
table = pyarrow.table({"x": [1]})
assert "pandas" not in sys.modules and gc.isenabled()
import pandas
assert isinstance(table.to_pandas(), pandas.DataFrame)
"""


def test_job_code_loads_no_pandas_and_a_users_module_still_can():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)

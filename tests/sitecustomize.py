"""Every interpreter that a test starts runs this first, because conftest.py puts this folder on PYTHONPATH."""

import overheads  # noqa: F401

"""Every MongoDB call. Nothing outside this package imports Motor or PyMongo."""

import os

# Motor runs each call in one pool, sized at import to five threads a core, and a waiting change
# stream keeps its thread. Threads are made only when needed, so a high ceiling costs nothing.
os.environ.setdefault("MOTOR_MAX_WORKERS", "1024")

"""The public op as a plugin, which keeps its tuning records in a run with `--tuning defaults`.

crossgemm run --suite models --tuning defaults --plugin scripts/tuned_op.py \
    --provider crossgemm,tuned

The default config and the tuned one are then timed in the same race.
"""

import crossgemm
from crossgemm.backends.registry import live_backend
from crossgemm.suite.workloads.registry import WORKLOADS

for name, workload in WORKLOADS.items():
    prepare = workload.preparation(live_backend())
    crossgemm.provider("tuned", workloads=[name], prepare=prepare)(workload.op)

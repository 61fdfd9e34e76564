"""Times the same items on this machine's cores, by `map` and by way of Ray. `targets.py` runs this."""

import json
import os
import time

import touba


def work(number):
    """Keeps a core busy for 50 ms."""
    end = time.process_time() + 0.05
    while time.process_time() < end:
        pass
    return number


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    import touba.adapters.ray
    from harness import interleaved

    ray.init(include_dashboard=False, _temp_dir=os.path.expanduser("~/ray"), _node_ip_address="127.0.0.1")
    confined, items = touba.confine(work, reuse="fork"), list(range(50 * os.cpu_count()))

    def checked(results):
        assert list(results) == items

    actions = {
        "local": lambda: checked(confined.map(items)),
        "ray": lambda: checked(touba.adapters.ray.map(confined, items)),
    }
    print(json.dumps({name: median for name, (median, _) in interleaved(actions, 3, 0.1, warm_ups=1).items()}))

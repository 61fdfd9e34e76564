"""A data analysis, from a CSV file to a chart."""

import io

import matplotlib.image
import touba

ORDERS = "region,amount\nnorth,10\nsouth,30\nnorth,5\n"


def test_a_mistake_gives_a_traceback_and_its_correction_a_chart():
    with touba.Sandbox(packages=["pandas", "matplotlib"]) as box:
        box.write("orders.csv", ORDERS)
        table = box.run_code("import pandas as pd\norders = pd.read_csv('orders.csv')\norders")
        assert "<td>south</td>" in table.results[0]["text/html"] and table.stderr == ""

        failed = box.run_code("totals = orders.groupby('Region').amount.sum()")
        assert (failed.error.name, failed.error.message) == ("KeyError", "'Region'")
        assert "groupby('Region')" in failed.error.traceback

        chart = box.run_code("totals = orders.groupby('region').amount.sum()\ntotals.plot.bar(color='#ff0000');")
        assert (chart.error, chart.stderr) == (None, "")
        [picture] = [matplotlib.image.imread(io.BytesIO(image)) for image in chart.images]
        # The second bar is twice as high as the first.
        red = (picture[:, :, :3] == (1, 0, 0)).all(axis=2).sum(axis=0)
        first, second = red[red > 0][[5, -5]]
        assert abs(second / first - 2) < 0.05

        assert box.run_code("totals.to_csv('totals.csv')").images == []
        assert box.read("totals.csv") == b"region,amount\nnorth,15\nsouth,30\n"
        shown = box.run_code("import matplotlib.pyplot as plt\nfor n in 1, 2: plt.plot([0, n]); plt.show()")
        assert len(shown.images) == 2

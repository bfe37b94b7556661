"""What real spark-submit runs made: the driver, its ConfigMaps and the first executor."""

import json
from pathlib import Path

CASES = {file.stem: json.loads(file.read_text()) for file in sorted(Path(__file__).parent.glob("*.json"))}

from muster.cli.main import app

app(prog_name="muster")

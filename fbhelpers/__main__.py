from fbhelpers.cli import app

app(prog_name="fbhelpers")

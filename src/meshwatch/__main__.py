from meshwatch.cli.main import main

main(prog_name="meshwatch")

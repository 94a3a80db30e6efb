from devicegate_cli.main import main

main(prog_name="devicegate")

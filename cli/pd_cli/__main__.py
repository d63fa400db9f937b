from pd_cli.main import main

main()

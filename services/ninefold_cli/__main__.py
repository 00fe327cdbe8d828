from ninefold_cli.main import main

main()

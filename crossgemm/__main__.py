from crossgemm.cli.main import main

main()

from gpustats.cli import main

main()

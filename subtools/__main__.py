from subtools.cli import main

main()

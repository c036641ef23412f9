from upland.cli import main

main()

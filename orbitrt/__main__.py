from orbitrt.cli import main

main()

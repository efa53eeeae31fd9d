from handofftax.cli import main

main()

from handofftax.app.cli import main

main()

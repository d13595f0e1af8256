from longtalk.cli import main

main()

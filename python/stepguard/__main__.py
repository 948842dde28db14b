from stepguard.cli import main

raise SystemExit(main())

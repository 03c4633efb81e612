import sys

from octviewer.cli.main import main

sys.exit(main())

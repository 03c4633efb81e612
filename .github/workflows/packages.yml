name: Packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        # The oldest Ubuntu, since a package needs the glibc that it was built on.
        os: [ubuntu-22.04, windows-2022, macos-14]
        edition: [clinic, full]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    env:
      EDITION: ${{ matrix.edition }}
      NAME: ${{ matrix.edition == 'full' && 'octviewer-full' || 'octviewer' }}
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version

      - name: Prepare Linux
        if: runner.os == 'Linux'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet  # free disk space for CUDA
          bash resources/install.sh binutils dpkg-dev xauth xdotool xvfb xz-utils
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Install torch with CUDA, which PyPI lacks for Windows
        if: runner.os == 'Windows' && matrix.edition == 'full'
        run: python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cu132
      - name: Prepare Windows or macOS
        if: runner.os != 'Linux'
        run: python -m pip install --editable '.[dev]'
      - name: Add DirectML and NSIS
        if: runner.os == 'Windows'
        run: |
          python -m pip uninstall --yes onnxruntime
          python -m pip install onnxruntime-directml
          choco install nsis --yes --no-progress
          echo 'C:\Program Files (x86)\NSIS' >> "$GITHUB_PATH"

      - name: Build
        run: |
          pyinstaller -y build.spec -- "$EDITION"
          mkdir packages
          find dist -maxdepth 1 -type f -exec mv {} packages \;
          rm -rf build dist
      - name: Check that the clinic edition is under 200 MB
        if: matrix.edition == 'clinic'
        run: test -z "$(find packages -type f -size +200000000c)"

      - name: Install and test the .deb and the archive
        if: runner.os == 'Linux'
        run: |
          smoke_test() { OCTVIEWER_PROGRAM=$1 xvfb-run -a -s "-screen 0 1366x768x24" pytest tests/packaged; }
          sudo apt-get install --yes ./packages/*.deb
          smoke_test /usr/bin/octviewer
          sudo apt-get remove --yes "$NAME"
          tar -xf packages/*.tar.xz -C "$RUNNER_TEMP"
          smoke_test "$RUNNER_TEMP/$NAME/octviewer"
      - name: Install, test and remove the setup program
        if: runner.os == 'Windows' && hashFiles('packages/*.exe') != ''
        shell: pwsh
        run: |
          $directory = "$env:LOCALAPPDATA\Programs\octviewer"
          Start-Process (Get-Item packages\*.exe).FullName /S -Wait
          $env:OCTVIEWER_PROGRAM = "$directory\octviewer.exe"
          pytest tests/packaged
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          $userFile = New-Item -Force "$env:LOCALAPPDATA\octviewer\runs\user-file"
          Start-Process "$directory\uninstall.exe" /S -Wait
          if ((Test-Path "$directory\_internal") -or -not (Test-Path $userFile)) { exit 1 }
      - name: Unpack and test the Windows archive
        if: runner.os == 'Windows' && hashFiles('packages/*.exe') == ''
        run: |
          python -m zipfile --extract packages/*.zip "$RUNNER_TEMP"
          OCTVIEWER_PROGRAM=$RUNNER_TEMP/$NAME/octviewer.exe pytest tests/packaged
      - name: Mount and test the .dmg
        if: runner.os == 'macOS'
        run: |
          hdiutil attach -readonly -mountpoint "$RUNNER_TEMP/volume" packages/*.dmg
          OCTVIEWER_PROGRAM=$RUNNER_TEMP/volume/octviewer.app/Contents/MacOS/octviewer pytest tests/packaged

      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.edition }}-${{ runner.os }}
          path: packages
          compression-level: 0

; packages.py defines VERSION, PROGRAM (the frozen program's directory), ICON and SETUP.
; It installs for one user, so it needs no administrator. Reviews, presets and runs are in
; $LOCALAPPDATA\octviewer, which neither installing nor removing touches.
Unicode true
ManifestDPIAware true
RequestExecutionLevel user
SetCompressor /SOLID lzma
Name "octviewer"
OutFile "${SETUP}"
InstallDir "$LOCALAPPDATA\Programs\octviewer"

!define WINDOW "$INSTDIR\octviewer-window.exe"
!define CLASSES "Software\Classes"
!define LISTING "Software\Microsoft\Windows\CurrentVersion\Uninstall\octviewer"
!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_FINISHPAGE_RUN "${WINDOW}"
!define MUI_UNCONFIRMPAGE_TEXT_TOP "octviewer will be removed. Your reviews, presets and runs are kept."

!include LogicLib.nsh
!include MUI2.nsh
!insertmacro MUI_PAGE_WELCOME
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro EachEnding action
  !insertmacro ${action} .dcm
  !insertmacro ${action} .e2e
  !insertmacro ${action} .fda
  !insertmacro ${action} .fds
  !insertmacro ${action} .vol
!macroend

; Under "Open with", so that a scanner's own viewer stays the default.
!macro Offer ending
  WriteRegStr HKCU "${CLASSES}\${ending}\OpenWithProgids" "octviewer.scan" ""
!macroend

!macro Withdraw ending
  DeleteRegValue HKCU "${CLASSES}\${ending}\OpenWithProgids" "octviewer.scan"
!macroend

; A running program cannot be opened for writing.
!macro WaitUntilClosed program
  ${DoWhile} ${FileExists} "${program}"
    ClearErrors
    FileOpen $0 "${program}" a
    ${IfNot} ${Errors}
      FileClose $0
      ${Break}
    ${EndIf}
    MessageBox MB_RETRYCANCEL "Close octviewer and stop its training jobs first." /SD IDCANCEL IDRETRY +2
    Abort
  ${Loop}
!macroend

; Nothing goes until both programs are closed, so that cancelling leaves a whole installation.
; An older version's libraries must not stay behind, but another program's _internal must.
!macro RemoveProgram
  !insertmacro WaitUntilClosed "${WINDOW}"
  !insertmacro WaitUntilClosed "$INSTDIR\octviewer.exe"
  Delete "${WINDOW}"
  Delete "$INSTDIR\octviewer.exe"
  ${If} ${FileExists} "$INSTDIR\_internal\octviewer\*.*"
    RMDir /r "$INSTDIR\_internal"
  ${EndIf}
!macroend

Section
  !insertmacro RemoveProgram
  SetOutPath "$INSTDIR"
  File /r "${PROGRAM}\*"
  WriteUninstaller "$INSTDIR\uninstall.exe"
  CreateShortcut "$SMPROGRAMS\octviewer.lnk" "${WINDOW}"

  WriteRegStr HKCU "${CLASSES}\octviewer.scan" "" "OCT scan"
  WriteRegStr HKCU "${CLASSES}\octviewer.scan\DefaultIcon" "" "${WINDOW},0"
  WriteRegStr HKCU "${CLASSES}\octviewer.scan\shell\open\command" "" '"${WINDOW}" "%1"'
  !insertmacro EachEnding Offer

  WriteRegStr HKCU "${LISTING}" DisplayName "octviewer"
  WriteRegStr HKCU "${LISTING}" DisplayVersion "${VERSION}"
  WriteRegStr HKCU "${LISTING}" DisplayIcon "${WINDOW}"
  WriteRegStr HKCU "${LISTING}" Publisher "The octviewer authors"
  WriteRegStr HKCU "${LISTING}" UninstallString '"$INSTDIR\uninstall.exe"'
  WriteRegDWORD HKCU "${LISTING}" NoModify 1
  WriteRegDWORD HKCU "${LISTING}" NoRepair 1
SectionEnd

Section Uninstall
  !insertmacro RemoveProgram
  Delete "$INSTDIR\LICENCES.txt"
  Delete "$INSTDIR\uninstall.exe"
  RMDir "$INSTDIR"
  Delete "$SMPROGRAMS\octviewer.lnk"
  !insertmacro EachEnding Withdraw
  DeleteRegKey HKCU "${CLASSES}\octviewer.scan"
  DeleteRegKey HKCU "${LISTING}"
SectionEnd

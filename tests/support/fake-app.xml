<app width="360" height="720">
  <title>Notebook</title>
  <MockWindow id="editor" left="0" top="0" width="360" height="720">
    <MockLabel id="heading" name="heading" left="16" top="24" width="328" height="32" value="Notebook">Notebook</MockLabel>
    <MockInputField id="note" name="note" left="16" top="72" width="328" height="48" value=""/>
    <MockButton id="save" name="save" left="16" top="136" width="96" height="48" value="Save">Save</MockButton>
  </MockWindow>
</app>

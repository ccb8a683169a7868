# Completion for towline. The words come from the program, so they are those of the installed version.

Register-ArgumentCompleter -Native -CommandName towline, towline.exe -ScriptBlock {
    param($begun, $command, $cursor)
    $program, $before = $command.CommandElements | Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { $_.Extent.Text }
    & $program complete ":$begun" '--' $before 2>$null
}

cwlVersion: v1.2
class: CommandLineTool
baseCommand: [sh, -c, 'mkdir copy; cp "$0"/* copy; date > copy/stamp']
inputs:
  folder: {type: Directory, inputBinding: {position: 1}}
  rate: float
outputs:
  copy: {type: Directory, outputBinding: {glob: copy}}
  passed: {type: Directory, outputBinding: {outputEval: $(inputs.folder)}}

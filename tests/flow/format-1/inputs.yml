folder: {class: Directory, path: data}
rate: 0.50
